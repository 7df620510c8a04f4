"""What calls to language models cost. Prices need the `llm` extra, which is loaded when the first one is looked up."""

from earmark.llm._errors import UnboundedRequest, UnpricedModel, UnreadableUsage
from earmark.llm._rates import Rates
from earmark.llm._request import CallOptions
from earmark.llm._usage import Usage, read_usage

__all__ = ["CallOptions", "Rates", "UnboundedRequest", "UnpricedModel", "UnreadableUsage", "Usage", "read_usage"]
