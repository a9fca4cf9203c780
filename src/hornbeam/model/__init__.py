"""The fitted model, which estimators, exporters and the model file share."""
