"""Cross-fitting folds, as slices of a shuffled log."""

FOLD_COUNT = 5
FOLDS = [slice(start, None, FOLD_COUNT) for start in range(FOLD_COUNT)]
