"""Downloadable chapters: the site's buttons, its wheel, and the first cell that installs the package."""
