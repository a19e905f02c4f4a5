"""From a positions file's holdings to a valued portfolio and its risk."""
