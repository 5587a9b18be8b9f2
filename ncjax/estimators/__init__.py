"""The scikit-learn face: estimators that tune themselves, and diagnosis of anyone's ensemble."""
