// Draws the scene that canvas.py lays out. All that it keeps is how far the view is moved and zoomed.
const MARGIN = 24;
const SMALLEST_FIT = 0.35;
const DRAG_PIXELS = 4;

export default {
  template: `
    <div tabindex="0" role="group" aria-label="The network" @pointerdown="press" @wheel.prevent="zoom" @click="choose(null)">
      <div class="scene" :style="{ transform: 'translate(' + x + 'px,' + y + 'px) scale(' + scale + ')' }">
        <svg><path v-for="link in scene.links" :d="link.path" :class="link.look" /></svg>
        <div v-for="(box, place) in scene.boxes" :key="box.key" class="box" :class="[box.looks, { chosen: box.key === chosen }]"
             :style="{ left: box.x + 'px', top: box.y + 'px', width: box.width + 'px', height: box.height + 'px', '--colour': box.colour }"
             :title="box.tip" :data-label="box.label" @click.stop="choose(box.key)">
          <div class="caption"><span>{{ box.title }}</span>{{ box.after }}</div>
          <div v-for="line in box.lines" class="line">{{ line }}</div>
          <div v-if="box.badge" class="badge">{{ box.badge }}</div>
        </div>
      </div>
      <q-btn class="refit" flat dense no-caps icon="fit_screen" label="Fit" @click.stop="fit" />
    </div>
  `,
  props: { scene: Object, chosen: String },
  data: () => ({ x: 0, y: 0, scale: 1, dragged: false, moved: false }),
  mounted() {
    this.observer = new ResizeObserver(() => this.moved || this.fit());
    this.observer.observe(this.$el);
  },
  unmounted() {
    this.observer.disconnect();
  },
  watch: {
    "scene.network": "fit",
    "scene.extent"() {
      if (!this.moved) this.fit();
      this.follow();
    },
    chosen: "follow",
  },
  methods: {
    fit() {
      const { left, top, right, bottom } = this.scene.bounds;
      const [width, height] = [this.$el.clientWidth, this.$el.clientHeight];
      const whole = Math.min((width - 2 * MARGIN) / (right - left), (height - 2 * MARGIN) / (bottom - top));
      this.scale = Math.min(Math.max(whole, SMALLEST_FIT), 1);
      this.x = Math.max((width - (right - left) * this.scale) / 2, MARGIN) - left * this.scale;
      this.y = MARGIN - top * this.scale;
      this.moved = false;
    },
    // Moves as little as will show the chosen box, and never leaves the canvas blank.
    follow() {
      const [width, height] = [this.$el.clientWidth, this.$el.clientHeight];
      const shift = (box) => [
        overhang(this.x + box.x * this.scale, box.width * this.scale, width),
        overhang(this.y + box.y * this.scale, box.height * this.scale, height),
      ];
      const chosen = this.scene.boxes.find((box) => box.key === this.chosen);
      if (chosen) {
        const [x, y] = shift(chosen);
        [this.x, this.y] = [this.x - x, this.y - y];
      } else if (this.scene.boxes.every((box) => shift(box).some(Boolean))) {
        this.fit();
      }
    },
    zoom(event) {
      const frame = this.$el.getBoundingClientRect();
      const [x, y] = [event.clientX - frame.left, event.clientY - frame.top];
      const scale = Math.min(Math.max(this.scale * (event.deltaY < 0 ? 1.15 : 1 / 1.15), 0.05), 2);
      this.x = x - ((x - this.x) * scale) / this.scale;
      this.y = y - ((y - this.y) * scale) / this.scale;
      [this.scale, this.moved] = [scale, true];
    },
    press(start) {
      const [x, y] = [this.x, this.y];
      const move = (event) => {
        const [right, down] = [event.clientX - start.clientX, event.clientY - start.clientY];
        this.dragged ||= Math.hypot(right, down) > DRAG_PIXELS;
        if (this.dragged) [this.x, this.y, this.moved] = [x + right, y + down, true];
      };
      this.dragged = false;
      window.addEventListener("pointermove", move);
      window.addEventListener("pointerup", () => window.removeEventListener("pointermove", move), { once: true });
    },
    choose(key) {
      if (!this.dragged) this.$emit("choose", { key });
    },
  },
};

// How far a stretch lies outside 0 to `room`, with a margin: negative before it, and positive after it.
function overhang(start, length, room) {
  return Math.min(start - MARGIN, 0) || Math.max(start + length + MARGIN - room, 0);
}
