"""The pages of campaigns, checks and studies."""

from vero.web.query import Routes

PAGES: Routes = {
    "/campaigns": ("campaigns", lambda pages, q: pages.campaigns()),
    "/campaigns/{name}": ("campaign", lambda pages, q: pages.campaign(q.name, q.by)),
    "/checks": ("checks", lambda pages, q: pages.checks()),
    "/checks/{name}": ("check", lambda pages, q: pages.check(q.name)),
    "/studies": ("studies", lambda pages, q: pages.studies()),
    "/studies/{name}": ("study", lambda pages, q: pages.study(q.name)),
}
