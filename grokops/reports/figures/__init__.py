"""A study's figures. Draw and save them under `style.STYLE`."""
