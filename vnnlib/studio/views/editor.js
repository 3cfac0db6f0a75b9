// The browser's half of mirror.py. The editor has no history of its own: the page's Undo is the only one.
import * as CM from "nicegui-codemirror";

// A message to the server holds at most 1 MB, so a long paste goes in pieces.
const PIECES = /[^]{1,50000}/gu;
const fromServer = CM.Annotation.define();

export default {
  template: "<div></div>",
  async mounted() {
    this.sent = 0;
    this.editable = new CM.Compartment();
    const scheme = await CM.languages.find((language) => language.name === "Scheme").load();
    if (this.isGone) return;
    this.editor = new CM.EditorView({
      parent: this.$el,
      extensions: [
        scheme,
        CM.lineNumbers(),
        CM.bracketMatching(),
        CM.syntaxHighlighting(CM.defaultHighlightStyle),
        CM.keymap.of(CM.defaultKeymap),
        CM.EditorView.contentAttributes.of({ "aria-label": "The property's text" }),
        CM.EditorView.updateListener.of((update) => update.transactions.forEach(this.send)),
        this.editable.of(CM.EditorView.editable.of(false)),
      ],
    });
    this.$emit("ready");
  },
  unmounted() {
    this.isGone = true;
    this.editor?.destroy();
  },
  methods: {
    send(transaction) {
      if (transaction.annotation(fromServer)) return;
      // Each change is told in the text that the changes before it have left.
      transaction.changes.iterChanges((oldStart, oldEnd, start, _, inserted) => {
        const pieces = inserted.toString().toWellFormed().match(PIECES) ?? [""];
        pieces.slice(0, -1).forEach((piece) => this.$emit("piece", { piece }));
        this.$emit("edit", { start, end: start + oldEnd - oldStart, piece: pieces.at(-1) });
        this.sent += 1;
      });
    },
    correct(after, from, to, insert) {
      if (after !== this.sent) return;
      const effects = this.editable.reconfigure([]);
      this.editor.dispatch({ changes: { from, to, insert }, effects, annotations: fromServer.of(true) });
      this.sent += 1;
      this.$emit("corrected");
    },
  },
};
