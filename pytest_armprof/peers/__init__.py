"""Running suites that were written for other tools, through the public extension interface."""
