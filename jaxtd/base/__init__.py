"""What every layer needs: input checks, safe writes and progress bars."""
