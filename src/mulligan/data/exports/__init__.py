"""A run's examples in the form that each trainer needs, so that only the trained turns get loss."""

from mulligan.data.exports.axolotl import Axolotl
from mulligan.data.exports.format import Format, Target
from mulligan.data.exports.llama_factory import LlamaFactory
from mulligan.data.exports.ms_swift import MsSwift
from mulligan.data.exports.openai import OpenAI
from mulligan.data.exports.trl import TrlDpo, TrlSft
from mulligan.data.exports.verl import Verl

FORMATS: dict[str, type[Format]] = {
    format.name: format for format in (OpenAI, TrlSft, TrlDpo, LlamaFactory, Axolotl, MsSwift, Verl)
}

__all__ = ["FORMATS", "Format", "Target"]
