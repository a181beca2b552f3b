"""What the pages share: their address, their guard and their files. Also the review."""
