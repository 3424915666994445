"""Demonstration banks: folders of labelled examples, which grow round by round.

The pool is the unlabelled texts that a bank picks from. A round is one batch of picks, which is offered to a
person as a sheet (a CSV file). An offered example is pending until it is labelled or skipped. The hold-out is
a random sample that is labelled only to estimate accuracy. All other labelled examples are demonstrations.
"""
