"""The review page's server."""

import asyncio
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from evorl.spec.errors import EvorlError
from evorl.web.address import Address
from evorl.web.catalogue import Catalogue
from evorl.web.site import new_site, serving

EPISODE = r"/episodes/{index:[0-9]{1,9}}"


def review_site(catalogue: Catalogue, address: Address) -> web.Application:
    routes = web.RouteTableDef()

    def index_in(request: web.Request) -> int:
        return int(request.match_info["index"])

    @web.middleware
    async def same_dataset(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.query.get("dataset", catalogue.id) != catalogue.id:
            raise EvorlError("Another dataset is served here now. Reload this page.")
        return await handler(request)

    @routes.get("/dataset")
    async def describe(_: web.Request) -> web.Response:
        return web.json_response(catalogue.describe())

    @routes.get("/pages/{index:[0-9]{1,9}}")
    async def page(request: web.Request) -> web.Response:
        return web.json_response(catalogue.page(request.query, index_in(request)))

    @routes.get(EPISODE)
    async def card(request: web.Request) -> web.Response:
        return web.json_response(catalogue.card(index_in(request)))

    @routes.get(EPISODE + "/curves")
    async def curves(request: web.Request) -> web.Response:
        return web.json_response(catalogue.curves(index_in(request)))

    @routes.get(EPISODE + "/videos/{camera}")
    async def video(request: web.Request) -> web.FileResponse:
        if not (path := catalogue.video(index_in(request), request.match_info["camera"])):
            raise web.HTTPNotFound(text="The dataset holds no such video.")
        return web.FileResponse(path, headers={"Content-Type": "video/mp4"})

    @routes.post(EPISODE)
    async def label(request: web.Request) -> web.Response:
        with suppress(ValueError, RecursionError):
            if isinstance(values := await request.json(), dict):
                return web.json_response(catalogue.label(index_in(request), values))
        raise EvorlError("Send the labels as a JSON object.")

    @routes.post("/undo")
    async def undo(_: web.Request) -> web.Response:
        changes = catalogue.undo().changes
        first = changes[0].model_dump() if changes else {"episode": None, "new": {}}
        return web.json_response({"changes": len(changes), **first})

    site = new_site(address, "review.html")
    site.middlewares.append(same_dataset)
    site.add_routes(routes)
    return site


def serve_review(catalogue: Catalogue, address: Address) -> None:
    async def serve() -> None:
        async with serving(review_site(catalogue, address), address):
            print(f"Review: {address.url}\nEach edit is saved at once. Ctrl-C stops.", flush=True)
            address.show()
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
