"""How good the labels and the model are: hold-out scores, doubtful labels and agreement."""
