"""T as a neural network: its model, objectives, training and settings."""
