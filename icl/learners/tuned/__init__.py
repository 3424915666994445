"""`tuned`: `hybrid`, mixed with a fine-tuned copy of its encoder where cross-validation favours that."""
