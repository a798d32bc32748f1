"""What a model is and what it computes, apart from any runtime."""
