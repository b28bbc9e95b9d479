"""Code that runs in a project's own interpreter, inside a sandbox, as the package `sparring_target`.

It works on Python 3.8 and imports nothing else of sparring's.
"""
