"""Chooses which examples get a label: the loop, and one module per family of methods.

The pool is the unlabelled texts to pick from, and a row or point is one of them. A round is one batch of
picks, which is labelled before the next is chosen. The budget is the number of labels in all.
"""
