"""The default models where actions share them through `action_features`."""
