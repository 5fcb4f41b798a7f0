"""diffrax solvers for ODEs whose term offers a low-rank approximate Jacobian."""
