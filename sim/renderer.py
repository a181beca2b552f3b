"""The simulated cameras."""

import os

import mujoco
import numpy as np

from evorl.sim.world import World
from evorl.spec.arrays import Image
from evorl.spec.errors import DeviceError
from evorl.spec.rig import Rig


class Renderer:
    def __init__(self, rig: Rig, world: World) -> None:
        self._world, self._cameras = world, rig.cameras
        size = world.model.vis.global_
        os.environ.setdefault("LP_NUM_THREADS", "0")  # threads cost more than they save here
        try:
            from mujoco.egl import GLContext

            self._gl = GLContext(size.offwidth, size.offheight)
            self._gl.make_current()
        except (ImportError, AttributeError, RuntimeError) as error:
            raise DeviceError(
                f"The simulator cannot render ({error}). "
                "Install libegl1, libegl-mesa0 and libgl1-mesa-dri."
            ) from error
        self._context = mujoco.MjrContext(world.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(world.model, maxgeom=500)
        self._options, self._view = mujoco.MjvOption(), mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def render(self, name: str) -> Image:
        model, camera = self._world.model, self._cameras[name]
        self._view.fixedcamid = model.camera(name).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, self._world.data, self._options, None, self._view, everything, self._scene
        )
        frame = mujoco.MjrRect(0, 0, camera.width_px, camera.height_px)
        image = np.empty((camera.height_px, camera.width_px, 3), np.uint8)
        mujoco.mjr_render(frame, self._scene, self._context)
        mujoco.mjr_readPixels(image, None, frame, self._context)
        return image[::-1]

    def close(self) -> None:
        self._context.free()
        self._gl.free()
