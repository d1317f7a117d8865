"""Runs steps in one namespace, in CPython and in Pyodide alike.

It needs the standard library only. Sending signals, forks and sockets belong to whoever hosts it.
"""
