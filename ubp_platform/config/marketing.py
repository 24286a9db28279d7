"""What holds for every campaign and audience."""

from typing import Annotated

from pydantic import Field

from ubp_platform.config.base import Section
from ubp_platform.config.source import TableOrPath


class Marketing(Section):
    opt_outs: TableOrPath | None = None
    margin: Annotated[float, Field(gt=0, le=1)] | None = None
