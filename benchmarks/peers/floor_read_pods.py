"""The least that subjects/read_pods.py can cost. It lists the Pods, keeps their bytes and reads each once.

It has no lock, watch, queue, class or probe, and asks for no compression.
"""

import os
import signal
import ssl

import aiohttp
import msgspec
import uvloop

Raw = msgspec.Raw
Names = msgspec.defstruct(
    "Names", [("namespace", str), ("name", str), ("uid", str), ("resourceVersion", str), ("labels", Raw)]
)
Pod = msgspec.defstruct("Pod", [("metadata", Names), ("spec", Raw), ("status", Raw)])
PodList = msgspec.defstruct("PodList", [("metadata", dict), ("items", list[Pod])])


async def load():
    pods, query = {}, {"limit": "500", "continue": ""}
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}", "Accept-Encoding": "identity"}
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=os.environ["CA_FILE"]))
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        while query["continue"] is not None:
            async with session.get(os.environ["URL"], params=query) as answer:
                page = msgspec.json.decode(await answer.read(), type=PodList)
            for pod in page.items:
                pods[pod.metadata.name] = msgspec.json.encode(pod)
            query["continue"] = page.metadata.get("continue")
    return pods


kept = uvloop.run(load())
images = [msgspec.json.decode(each)["spec"]["containers"][0]["image"] for each in kept.values()]
if len(images) == int(os.environ["COUNT"]):
    print("ALL SEEN", flush=True)
    signal.pause()
