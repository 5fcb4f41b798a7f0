"""ODE solvers that know nothing of chains: Tsit5, BDF, and a midpoint rule for jumps."""
