"""A proxy on loopback that passes for a broker, so that a test can change or delay its answers."""

import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def kafka_proxy(kafka, on_response):
    """Yields its address. `await on_response(api, version, frame)` gives the frame to pass on."""
    host, port = kafka.split(":")
    connections = set()

    def address(number):
        return host.encode() + int(number).to_bytes(4)

    async def copy(reader, writer, change):
        try:
            with suppress(OSError, EOFError):
                while size := await reader.readexactly(4):
                    frame = await reader.readexactly(int.from_bytes(size))
                    writer.write(size + await change(frame))
        finally:
            writer.close()

    async def serve(from_client, to_client):
        asked = {}  # each request's API key and version, by its correlation id

        async def request(frame):
            asked[frame[4:8]] = int.from_bytes(frame[:2]), int.from_bytes(frame[2:4])
            return frame

        async def response(frame):
            frame = frame.replace(address(port), address(own_port))
            return await on_response(*asked.pop(frame[:4]), frame)

        from_broker, to_broker = await asyncio.open_connection(host, port)
        connections.add(asyncio.create_task(copy(from_client, to_broker, request)))
        connections.add(asyncio.create_task(copy(from_broker, to_client, response)))

    server = await asyncio.start_server(serve, host, 0)
    own_port = server.sockets[0].getsockname()[1]
    try:
        yield f"{host}:{own_port}"
    finally:
        server.close()
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
