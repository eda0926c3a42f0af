"""What all methods share: settings, Params, and the base Estimators and Models."""
