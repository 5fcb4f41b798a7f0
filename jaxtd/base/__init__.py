"""What most layers need: input checks, labelled data, safe writes, interrupts and progress."""
