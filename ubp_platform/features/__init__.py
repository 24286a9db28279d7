"""From warehouse tables to the arrays that the blocks read."""
