"""Records, errors, content hashes, files and the cache: what every other layer builds on."""
