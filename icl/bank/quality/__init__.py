"""How good the labels and the model are: hold-out scores, suspect labels and agreement."""
