"""One module or small package a model."""

from chronax.models.informer import Informer as Informer
