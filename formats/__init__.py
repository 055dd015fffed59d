"""What every reader of an outside file needs: its text, the cells of its table, and its numbers."""
