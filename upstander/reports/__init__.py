"""What a run would cost, and what a site has spent."""
