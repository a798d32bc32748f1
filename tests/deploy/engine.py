"""A stand-in for the Docker engine's API on loopback. Its containers are confined processes."""

import json
import re
import struct
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Engine(ThreadingHTTPServer):
    def __init__(self, images, network, logs):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.images, self.network, self.logs = images, network, logs
        self.containers, self.networks, self.created, self.processes = {}, {}, {}, {}
        self.url = f"tcp://127.0.0.1:{self.server_port}"
        self.built, self.refuses = True, None

    def answer(self, method, path, query, body):
        labelled = json.loads(query.get("filters", "{}")).get("label", [""])[0].partition("=")
        match method, *path:
            case "GET", "version":
                return 200, {"ApiVersion": "1.47"}
            case "GET", "images", name, "json" if self.built:
                return 200, {"Id": name}
            case "GET", "images", name, "json":
                return 404, {"message": f"No such image: {name}"}
            case "POST", "networks", "create":
                self.networks[body["Name"]] = body
                return 201, {"Id": body["Name"]}
            case "GET", "networks", name:
                return 200, {"Id": name}
            case ("GET", "networks") | ("GET", "containers", "json"):
                things = getattr(self, path[0]).items()
                return 200, [{"Id": n} for n, t in things if labelled[::2] in t["Labels"].items()]
            case "DELETE", "networks", name if self.containers:
                return 403, {"message": f"network {name} has active endpoints"}
            case "DELETE", "networks", name:
                del self.networks[name]
                return 204, b""
            case "POST", "containers", "create":
                self.containers[query["name"]] = self.created[query["name"]] = body
                self.network.add(query["name"])
                return 201, {"Id": query["name"]}
            case "POST", "containers", name, "start" if self.refuses and self.refuses in name:
                return 500, {"message": "no space left on device"}
            case "POST", "containers", name, "start":
                self._start(name, self.containers[name])
                return 204, b""
            case "GET", "containers", name, "json":
                return 200, {"Id": name, "Config": {"Tty": False}, "State": self._state(name)}
            case "GET", "containers", name, "logs":
                return 200, self._log(name, 1 if query["stdout"] == "1" else 2, query["tail"])
            case "DELETE", "containers", name if query["force"] == "True":
                if process := self.processes.get(name):
                    process.kill()
                    process.wait()
                del self.containers[name]
                return 204, b""
        return 404, {"message": f"page not found: {method} {path}"}

    def _start(self, name, spec):
        mounts = [(m["Source"], m["Target"], m["ReadOnly"]) for m in spec["HostConfig"]["Mounts"]]
        variables = [pair.split("=", 1) for pair in spec["Env"]]
        with (self.logs / f"{name}.1").open("w") as out, (self.logs / f"{name}.2").open("w") as err:
            self.processes[name] = self.images.start(
                *(spec["Image"], spec["Cmd"], mounts, variables, spec["User"]),
                before=self.network.inside(name),
                hosts=self.network.addresses,
                stdout=out,
                stderr=err,
            )

    def _state(self, name):
        if name not in self.processes:
            return {"Status": "created", "ExitCode": 0}
        status = self.processes[name].poll()
        return {"Status": "running" if status is None else "exited", "ExitCode": status or 0}

    def _log(self, name, stream, tail):
        path = self.logs / f"{name}.{stream}"
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        kept = lines if tail == "all" else lines[-int(tail) :]
        return b"".join(struct.pack(">BxxxL", stream, len(line)) + line for line in kept)


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        address = urlsplit(self.path)
        path = re.sub(r"^/v[\d.]+", "", address.path).strip("/").split("/")
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, found = self.server.answer(self.command, path, query, json.loads(body or "null"))
        data = found if isinstance(found, bytes) else json.dumps(found).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = respond  # noqa: N815

    def log_message(self, *_):
        pass
