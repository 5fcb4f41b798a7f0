"""ODE solvers that know nothing of chains: Tsit5, BDF for low-rank stiffness, and one for jumps."""
