"""Which site gives the parts' codes for each site of the whole."""

from collections.abc import Mapping

from torch import nn

from repdiag.core.errors import InputError, suggest
from repdiag.instrument.runner import RunOptions
from repdiag.instrument.sites import Site, Sites, resolve

PartSite = str | Mapping[str, str] | None


def require_part_site(part_site: PartSite, *, has_parts: bool) -> None:
    names = list(part_site.values()) if isinstance(part_site, Mapping) else [part_site]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"part_site must be a site or {{site: site}}, but is {part_site!r:.60}.")
    if not has_parts:
        raise InputError("part_site needs parts or spans: the one-hots that stand in come from no site.")


class PartSites:
    """requests, part_requests: what to ask `encode` for, to get the wholes and to get the parts."""

    def __init__(self, model: nn.Module, sites: Sites, part_site: PartSite) -> None:
        self._model, self.part_site = model, part_site
        self._wholes = resolve(model, sites)
        self.requests = list(dict.fromkeys(site.request for site in self._wholes))
        if part_site is None:
            self._parts, self.part_requests = self._wholes, self.requests
            return
        names = [part_site] if isinstance(part_site, str) else list(dict.fromkeys(part_site.values()))
        self._parts, self.part_requests = [resolve(model, name)[0] for name in names], names
        for site in self._parts:
            if site.from_pattern or site.call == "*":
                raise InputError(f"part_site must name one site, but {site.request!r} is a pattern.")

    def whole(self, name: str) -> Site | None:
        """The site of the wholes whose codes go by `name`, if there is one."""
        for site in self._wholes:
            has_each_call = site.from_pattern or site.call == "*"
            if name == site.key or (has_each_call and name.rpartition("@")[0] == site.name):
                return site
        return None

    def source(self, name: str) -> str:
        """The site of the parts that go with the whole at `name`."""
        if self.part_site is None:
            return name
        if isinstance(self.part_site, str):
            return self._parts[0].key
        if name not in self.part_site:
            raise InputError(f"part_site has no entry for the site {name!r}. {suggest(name, self.part_site)}")
        return self._parts[self.part_requests.index(self.part_site[name])].key

    def options(self, options: RunOptions, *, for_parts: bool) -> RunOptions:
        """`options` for a pass that records one side only: those given by site lose the other's entries."""
        if self.part_site is None:
            return options
        options.require_known([*self._wholes, *self._parts])
        return options.for_sites({site.key: site for site in (self._parts if for_parts else self._wholes)})

    def options_at(self, name: str, options: RunOptions) -> RunOptions:
        """`options` for a request of the site `name` alone, with any `part_site`."""
        parts = {} if self.part_site is None else {site.key: site for site in self._parts}
        return options.for_sites(parts | {name: self.whole(name) or resolve(self._model, name)[0]})
