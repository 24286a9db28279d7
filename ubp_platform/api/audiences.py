"""Audiences that are given by filters, and those that are saved for every night."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl

from ubp_platform.api.customers import Customers
from ubp_platform.api.published import Id
from ubp_platform.api.vectors import Audience
from ubp_platform.config.loader import load_config
from ubp_platform.errors import UbpError
from ubp_platform.files import discard
from ubp_platform.sources.id_lists import is_in
from ubp_platform.store.audience_files import SavedAudience, saved_audiences

if TYPE_CHECKING:
    from ubp_platform.marketing.audiences.filters import Filters


class Audiences(Customers):
    def select_audience(self, like: Iterable[Id] | None = None, **filters: Any) -> Audience:
        """Those who meet all of `where`, `bought` and `not_bought`; and with `like`, the `size` most like those."""
        from ubp_platform.marketing.audiences.filters import Filters

        seeds, unknown = self._seeds(like)
        return Audience(self._members(Filters.of(filters), seeds), unknown)

    def save_audience(
        self, name: str, like: Iterable[Id] | None = None, replace: bool = False, **filters: Any
    ) -> dict[str, Any]:
        """Every later version has its members in the table `audiences`. Returns its facts."""
        from ubp_platform.marketing.audiences.filters import Filters

        self.require_writable()
        saved, checked, (seeds, _) = SavedAudience.named(self._workspace, name), Filters.of(filters), self._seeds(like)
        if saved.folder.exists() and not (replace and saved.facts["name"].casefold() == name.strip().casefold()):
            raise UbpError(f"There is already an audience {saved.facts['name']!r}. Choose another name.")
        self._members(checked, seeds)  # what fails now would fail tonight
        saved.write(name, checked.model_dump(exclude_defaults=True), seeds)
        return SavedAudience(saved.folder).facts

    def saved_audience(self, name: str) -> pl.DataFrame:
        """Its members in this version, without anyone who has opted out by now."""
        return self.select_audience(**self.audience_filters(name)).clients

    def audience_filters(self, name: str) -> dict[str, Any]:
        """As `select_audience` takes them."""
        saved = SavedAudience.existing(self._workspace, name)
        return dict(saved.facts["filters"]) | ({} if saved.seeds is None else {"like": saved.seeds.to_list()})

    def audiences(self) -> list[dict[str, Any]]:
        """The facts of each saved one."""
        return [each.facts for each in saved_audiences(self._workspace)]

    def delete_audience(self, name: str) -> None:
        self.require_writable()
        folder = SavedAudience.existing(self._workspace, name).folder
        outputs = load_config(self._config_file).outputs
        if named := [key for key, output in outputs.items() if folder.name in (output.tables or ())]:
            raise UbpError(f"{name} is delivered each night. First take {folder.name} out of [outputs.{named[0]}].")
        discard(folder)

    def _seeds(self, like: Iterable[Id] | None) -> tuple[pl.Series | None, list[str]]:
        """Those that are customers, and the others."""
        if like is None:
            return None, []
        ids = pl.Series(self._customers_in(like), dtype=pl.String).unique(maintain_order=True)
        is_known = is_in(ids, self._ids) & ~ids.is_in(self._workspace.forgotten())
        return ids.filter(is_known), ids.filter(~is_known).to_list()

    def _members(self, filters: "Filters", seeds: pl.Series | None) -> pl.DataFrame:
        from ubp_platform.marketing.audiences.filters import Selector

        table, has_history = self._customer_table(set(filters.where)), self._clients["has_history"].to_numpy()
        with self._serving() as version:
            selector = Selector(table, version.data, has_history, self._look_alikes)
            return selector.members(filters, seeds, self._opted_out())
