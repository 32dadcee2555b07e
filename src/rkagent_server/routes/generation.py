"""Where a request for a reply begins, in any protocol: read it, queue its job, deliver it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rkagent_server.chat.ledger import Ledger
from rkagent_server.chat.metrics import Metrics
from rkagent_server.chat.options import ChatOptions
from rkagent_server.chat.repeats import RepeatCache
from rkagent_server.engine.engine import Engine
from rkagent_server.engine.ticket import Ticket
from rkagent_server.models.loaded import LoadedModel
from rkagent_server.models.spec import ModelSpec
from rkagent_server.routes.body import BodyReader, off_loop, parse_body
from rkagent_server.routes.delivery import deliver
from rkagent_server.routes.protocol import Asked, Endpoint
from rkagent_server.values.conversation import Completion
from rkagent_server.values.errors import ApiError, BadRequest
from rkagent_server.values.events import Accepted, Finish, Usage

CLIENT_LEFT = 499


@dataclass(frozen=True)
class GenerationRoutes:
    engine: Engine[ModelSpec, LoadedModel]
    options: ChatOptions
    metrics: Metrics
    repeats: RepeatCache
    bodies: BodyReader = field(default_factory=BodyReader)

    async def reply(self, endpoint: Endpoint, request: Request) -> Response:
        control = ",".join(request.headers.getlist("cache-control")).lower()
        may_repeat = "no-cache" not in control and "no-store" not in control
        streamed = False

        def read(body: bytearray) -> Asked:
            nonlocal streamed
            data = parse_body(body)
            streamed = data.get("stream") is True
            return endpoint.read(data)

        try:
            async with self.bodies.read(request) as body:
                asked = await off_loop(read, body)
                ticket = await self._submit(asked, may_repeat)
            response = await deliver(request, ticket, asked.encoder, stream=asked.stream)
        except ApiError as error:
            response = endpoint.refuse(error, streamed)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        self.metrics.requests.labels(endpoint.name, response.status_code).inc()
        return response

    async def _submit(self, asked: Asked, may_repeat: bool) -> Ticket:
        spec, task = asked.model, asked.task
        if task is None:
            return self._load_or_unload(spec, asked.keep_seconds)
        ledger, model = Ledger(self.metrics), self.engine.models.get(spec)
        key = None
        if model is not None:
            key = await off_loop(self.repeats.key, spec, model.profile, task)
        # A wish to keep or unload the model must reach the engine, wherever it can be granted.
        may_repeat &= asked.keep_seconds is None or not self.engine.models.policy.on_demand
        if key and may_repeat and (replay := self.repeats.replay(key)):
            self.metrics.repeats.inc()
            return replay
        ticket = self.engine.new_ticket()

        def prepare() -> Callable[[LoadedModel], Finish]:
            # Late: it brings Jinja, jsonschema and llguidance, which the port does not wait for.
            from rkagent_server.chat.completion import CompletionJob
            from rkagent_server.chat.job import ChatJob

            remember = partial(self.repeats.put, key)
            job: ChatJob | CompletionJob
            if isinstance(task, Completion):
                job = CompletionJob(task, ticket, ledger, remember)
            else:
                trim = self.options.trim if task.trims is None else task.trims
                job = ChatJob(task, replace(self.options, trim=trim), ticket, ledger, remember)
            if model is not None:
                job.plan(model.profile)
            return job.run

        self.engine.submit(spec, await off_loop(prepare), ticket, asked.keep_seconds)
        return ticket

    def _load_or_unload(self, spec: ModelSpec, keep_seconds: float | None) -> Ticket:
        """Queue a job with no run. The engine loads its model, and then keeps it for that long."""
        models = self.engine.models
        if keep_seconds == 0 and not models.policy.on_demand:
            raise BadRequest(
                "This daemon keeps its one model loaded. To let clients unload it, start the "
                "daemon with --isolate, --idle-unload or --models."
            )
        ticket = self.engine.new_ticket()

        def do_nothing(model: LoadedModel | None = None) -> Finish:
            ticket.put(Accepted())
            return Finish("stop", Usage())

        if models.get(spec) is None and keep_seconds == 0:
            ticket.put(do_nothing())
        else:
            self.engine.submit(spec, do_nothing, ticket, keep_seconds)
        return ticket
