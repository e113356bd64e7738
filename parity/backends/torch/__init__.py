"""Runs a torch module: in either precision, with its draws scripted and its layers watched."""
