"""`refit`, which learns from a few labels together with the unlabelled rest."""
