"""Which output of a model is which class of the data. Recipes and commands all ask `matching`.

The check classifies about 256 labelled images, 4 or more of each of up to 64 classes: the source's
if it has labels, else the target's, and in a recipe the training part's. Its tests are at 1%.
Unnamed outputs take the usual order that the answers support, or the order that the answers spell
out. Stated names that the confusion matrix shows to be swapped are refused. So is assumed
preprocessing, if another usual size or normalisation halves the errors.
"""
