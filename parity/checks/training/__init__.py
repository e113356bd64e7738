"""Takes a few optimiser steps on both sides."""
