"""Runs Python implementations inside the worker, through the plug-in ABI."""
