"""The days that are not like others: sales, closures and a country's holidays."""

from datetime import date
from typing import Self

from pydantic import model_validator

from ubp_platform.config.base import Section

MAX_DAYS = 366


class Period(Section):
    start: date
    end: date | None = None  # its last day
    name: str = ""  # a planned sale is forecast from the past ones of its name, or else from all

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.end and not 0 <= (self.end - self.start).days < MAX_DAYS:
            raise ValueError("end is its last day, so it cannot be before start, or over a year after it")
        return self


class ShopCalendar(Section):
    country: str | None = None
    subdivision: str | None = None
    sales: list[Period] = []
    closures: list[Period] = []

    @model_validator(mode="after")
    def _is_a_country(self) -> Self:
        if self.subdivision and not self.country:
            raise ValueError('a subdivision needs its country, such as country = "DE"')
        self.holidays(range(0))
        return self

    def holidays(self, years: range) -> dict[date, str]:
        if not self.country:
            return {}
        import holidays

        try:
            country, part = self.country.upper(), self.subdivision and self.subdivision.upper()
            return dict(holidays.country_holidays(country, part, years, language="en_US"))
        except NotImplementedError as error:
            raise ValueError(f'{error}; give ISO codes, such as country = "DE" and subdivision = "BY"') from None
