"""Result records and their presentation: messages, tables, plots, HTML pages and progress output."""
