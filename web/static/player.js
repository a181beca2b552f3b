// An episode's videos, kept in step with the first.

import { $, camera, clock, isForThePage, make, write } from "./page.js";
import { LEFT_PX } from "./timeline.js";

const SEEK_GAP_S = 0.25, CATCH_UP_PER_S = 4;

export class Player {
  frames = 1;

  constructor(cameras, fps, onError) {
    Object.assign(this, { cameras, fps });
    this.videos = cameras.map((name) => make("video", {
      muted: true, playsInline: true, preload: "auto", onerror: () => onError(`The video of ${name} cannot be played.`),
    }));
    $("cameras").replaceChildren(...cameras.map((name, at) => camera(name, this.videos[at])));
    this.lead.onpause = () => this.lead.paused && this.seek(this.frame);
    $("play").onclick = () => (this.lead.paused ? this.play() : this.seek(this.frame));
    $("rate").onchange = () => $("rate").blur();
    $("track").onpointerdown = $("track").onpointermove = (event) => {
      if (!event.buttons) return;
      $("track").setPointerCapture(event.pointerId);
      const { left, width } = $("track").getBoundingClientRect();
      this.seek(Math.floor((this.frames * (event.x - left - LEFT_PX)) / (width - LEFT_PX)));
    };
    addEventListener("keydown", (event) => {
      const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (way && isForThePage(event)) this.seek(this.frame + way * (event.shiftKey ? fps : 1));
    });
    this.follow();
  }

  get lead() {
    return this.videos[0];
  }

  get frame() {
    return Math.min(this.frames - 1, Math.floor(this.lead.currentTime * this.fps));
  }

  open(episode, frames) {
    this.frames = frames;
    this.videos.forEach((video, at) => (video.src = `/episodes/${episode}/videos/${encodeURIComponent(this.cameras[at])}`));
  }

  play() {
    if (this.frame === this.frames - 1) this.seek(0);
    for (const video of this.videos) video.play().catch(() => {}); // a seek may come first
  }

  // To the middle of the frame, which no rounding takes for its neighbour.
  seek(frame) {
    const timeS = (Math.max(0, Math.min(this.frames - 1, frame)) + 0.5) / this.fps;
    for (const video of this.videos) {
      video.pause();
      if (Math.abs(video.currentTime - timeS) > 1e-4) video.currentTime = timeS;
    }
  }

  follow() {
    const { lead, frame } = this, rate = Number($("rate").value);
    for (const video of lead.paused ? [] : this.videos) {
      const behindS = lead.currentTime - video.currentTime;
      if (Math.abs(behindS) > SEEK_GAP_S * rate && !video.seeking) video.currentTime = lead.currentTime;
      const nudge = Math.abs(behindS) < 0.5 / this.fps ? 0 : Math.max(-0.3, Math.min(0.3, behindS * CATCH_UP_PER_S));
      video.playbackRate = rate * (1 + nudge);
    }
    write("playing", lead.paused ? "Play" : "Pause");
    write("time", `${clock(frame / this.fps, 1)} · frame ${frame} of ${this.frames}`);
    $("cursor").style.left = `calc(${LEFT_PX - 1}px + (100% - ${LEFT_PX}px) * ${(frame + 0.5) / this.frames})`;
    requestAnimationFrame(() => this.follow());
  }
}
