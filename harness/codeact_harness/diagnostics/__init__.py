"""Checks of a machine: does it work, and does it keep the promises?"""
