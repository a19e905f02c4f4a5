"""The calibrated recipe's input features. Row t of each uses only the bars up to day t."""
