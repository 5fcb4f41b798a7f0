"""Learning rules, one to a file, each with its mean update and its one-sample update."""
