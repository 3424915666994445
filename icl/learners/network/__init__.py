"""What all learners that train a network share. Only `training` needs PyTorch."""
