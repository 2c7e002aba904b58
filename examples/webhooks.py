"""A kind in two versions, with a default and a rule that its schema cannot give.

standfast run examples/webhooks.py --dev
kubectl apply -f examples/webhooks.yaml
"""

from standfast import Admission, Context, Denied, Model, Operator, Resource, Status


class VolumeSpecV1(Model):
    gibibytes: int


class VolumeV1(Resource, group="storage.example.com", version="v1", kind="Volume"):
    spec: VolumeSpecV1
    status: Status


class Size(Model):
    gibibytes: int


class VolumeSpec(Model):
    size: Size


class Volume(Resource, group="storage.example.com", version="v2"):
    spec: VolumeSpec
    status: Status


operator = Operator("volumes")


@operator.convert(VolumeV1, Volume)
def upgrade(old: VolumeV1) -> Volume:
    return Volume(spec=VolumeSpec(size=Size(gibibytes=old.spec.gibibytes)), status=Status())


@operator.convert(Volume, VolumeV1)
def downgrade(new: Volume) -> VolumeV1:
    return VolumeV1(spec=VolumeSpecV1(gibibytes=new.spec.size.gibibytes), status=Status())


@operator.mutate(Volume, operations=["CREATE"])
async def note_creator(volume: Volume, admission: Admission[Volume]) -> None:
    volume.metadata.annotations["storage.example.com/creator"] = admission.user


@operator.validate(Volume)
async def never_shrink(volume: Volume, admission: Admission[Volume]) -> None:
    if admission.old and volume.spec.size.gibibytes < admission.old.spec.size.gibibytes:
        raise Denied("A volume cannot shrink.")


@operator.reconcile(Volume)
async def volume(volume: Volume, ctx: Context) -> None:
    ctx.log.info("It has %d GiB.", volume.spec.size.gibibytes)
