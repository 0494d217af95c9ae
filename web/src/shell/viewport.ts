/** Keeps the page above iOS's on-screen keyboard, which covers the layout instead of shrinking it. */
export function fitAboveKeyboard(): void {
  const viewport = window.visualViewport;
  viewport?.addEventListener("resize", () => {
    const covered = viewport.scale === 1 && viewport.height < document.documentElement.clientHeight - 1;
    document.documentElement.style.setProperty("--page-height", covered ? `${viewport.height}px` : "100dvh");
    if (covered) scrollTo(0, 0);
  });
}
